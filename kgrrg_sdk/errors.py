"""Every error that the library raises on purpose."""


class KgrrgError(Exception):
    """Base of the family. The message is fit to show to a user and holds no header values of a patient."""


class InputError(KgrrgError):
    """A study is refused. Other studies are not affected."""


class UnreadableImageError(InputError):
    """A file is missing or damaged, or its encoding is not supported."""


class NotAnImageError(UnreadableImageError):
    """A file is no image at all, such as a text file or a DICOM report."""


class ImageTooLargeError(InputError):
    """A file is past one of the limits in `kgrrg_sdk.imaging.limits`."""


class UnsuitableImageError(InputError):
    """An image was read, but it is not a chest radiograph that the model can draft from."""


class StudyError(InputError):
    """The images do not make up one usable study."""


class BundleError(KgrrgError):
    """A model bundle is missing, damaged, or from a newer release."""


class DeviceError(KgrrgError):
    """The requested device cannot run the model."""


class DeviceMemoryError(DeviceError):
    """The GPU has too little free memory. A `Reporter` that raised it can be used again."""


class ServiceError(KgrrgError):
    """A service cannot use its port, its spool or a TLS file."""


class NotASourceError(TypeError):
    """A value is of no type that can hold an image."""
