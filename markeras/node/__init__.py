"""The DICOM node: receive, spool, forward."""
