"""What both jobs need of files: atomic writes, DICOM basics and volumes."""
