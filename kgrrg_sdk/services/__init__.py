"""The DICOM node and the HTTP service, for a host that runs them itself. They need the `server` extra."""

from kgrrg_sdk.services.dicom.associations import Peer
from kgrrg_sdk.services.dicom.node import Node, NodeSettings
from kgrrg_sdk.services.dicom.spool_database import SpooledStudy, spooled_studies
from kgrrg_sdk.services.http.app import WebSettings, create_app
from kgrrg_sdk.services.network import Tls

__all__ = [
    "Node",
    "NodeSettings",
    "Peer",
    "SpooledStudy",
    "Tls",
    "WebSettings",
    "create_app",
    "spooled_studies",
]
