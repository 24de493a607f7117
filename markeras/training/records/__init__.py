"""TFRecord shards and the tf.data streams that read them."""
