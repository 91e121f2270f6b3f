"""The DICOM node and the HTTP service, for a host that runs them itself. They need the `server` extra."""

from kgrrg_sdk.services.deliveries.mllp import Hl7Peer
from kgrrg_sdk.services.deliveries.web import Endpoint
from kgrrg_sdk.services.dicom.associations import Peer
from kgrrg_sdk.services.dicom.node import Node
from kgrrg_sdk.services.dicom.settings import NodeSettings
from kgrrg_sdk.services.dicom.spool_listing import (
    SpooledDelivery,
    SpooledStudy,
    drop_delivery,
    retry_delivery,
    spooled_studies,
)
from kgrrg_sdk.services.http.app import WebSettings, create_app
from kgrrg_sdk.services.network import Tls

__all__ = [
    "Endpoint",
    "Hl7Peer",
    "Node",
    "NodeSettings",
    "Peer",
    "SpooledDelivery",
    "SpooledStudy",
    "Tls",
    "WebSettings",
    "create_app",
    "drop_delivery",
    "retry_delivery",
    "spooled_studies",
]
