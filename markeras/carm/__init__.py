"""The projection job: C-arm views go in, and metal masks and a corrected volume come out."""

from markeras.errors import InputError


def require_tensorflow() -> None:
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(f"segmenting and checking need KERAS_BACKEND=tensorflow; it is {backend}")
