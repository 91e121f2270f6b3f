"""The DICOM node and its spool."""
