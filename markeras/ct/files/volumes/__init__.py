"""CT volumes in one file: NIfTI, NRRD and MetaImage."""
