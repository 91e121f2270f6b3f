"""The spool's stored form, and what a person can read from it while a node runs."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from kgrrg_sdk.errors import ServiceError
from kgrrg_sdk.formats.notices import printable

DATABASE, VERSION = "spool.sqlite", 1

Status = Literal["waiting", "drafted", "refused", "error"]

# `due` is on the monotonic clock, so that setting the time disturbs nothing. A start sets it anew.
_SCHEMA = f"""
BEGIN;
CREATE TABLE studies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL UNIQUE,
    revision INTEGER NOT NULL DEFAULT 0,
    received REAL NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'waiting',
    reason TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL
);
CREATE INDEX studies_due ON studies (due) WHERE due IS NOT NULL;
CREATE INDEX studies_received ON studies (received);
CREATE TABLE images (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    uid TEXT NOT NULL,
    digest TEXT NOT NULL,
    file TEXT NOT NULL UNIQUE,
    PRIMARY KEY (study, uid)
);
CREATE TABLE reports (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    uid TEXT NOT NULL,
    basis TEXT NOT NULL,
    content BLOB NOT NULL
);
CREATE INDEX reports_study ON reports (study);
CREATE TABLE deliveries (
    report INTEGER NOT NULL REFERENCES reports,
    route TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (report, route)
);
PRAGMA user_version = {VERSION};
COMMIT;
"""
# Images that a study held when it was refused for two patients. A release without this table can ignore it.
_DISPUTED = (
    "CREATE TABLE IF NOT EXISTS disputed (file TEXT PRIMARY KEY REFERENCES images (file) ON DELETE CASCADE)"
)


@dataclass(frozen=True)
class SpooledStudy:
    """A study in the spool.

    `number` is what the log calls it. `undelivered` counts an SR once for each place it is to go.
    """

    number: int
    study_uid: str
    received: str
    status: Status
    reason: str | None
    image_count: int
    report_uids: tuple[str, ...]  # of its SRs, the newest last
    undelivered: int

    def __str__(self) -> str:
        waiting = f", {self.undelivered} to deliver" if self.undelivered else ""
        detail = f"{self.image_count} image(s), {len(self.report_uids)} SR(s){waiting}  {self.reason or ''}".strip()
        return printable(f"{self.number:>6}  {self.received}  {self.status:<8} {self.study_uid}  {detail}")


def open_database(folder: Path, create: bool) -> sqlite3.Connection:
    """A connection to the spool's database. Callers keep their threads apart."""
    if not (create or (folder / DATABASE).is_file()):
        raise ServiceError(f"{folder} is not a spool")
    try:
        if create:
            (folder / DATABASE).touch(0o600)  # it holds whole SRs, and the folder may be open to others
        database = sqlite3.connect(folder / DATABASE, check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            database.close()
            raise ServiceError(
                f"the spool {folder} has format version {version}, and this release reads up to {VERSION}; "
                "upgrade kgrrg"
            )
        for setting in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "foreign_keys = ON",
            "secure_delete = ON",
        ):
            database.execute(f"PRAGMA {setting}")
        if create and not version:
            database.executescript(_SCHEMA)
        if create:
            database.execute(_DISPUTED)
    except sqlite3.Error as error:
        raise ServiceError(f"cannot open the spool {folder}: {error}") from error
    return database


def spooled_studies(folder: Path) -> Iterator[SpooledStudy]:
    """Every study that the spool still holds, oldest first."""
    query = """
        SELECT id, uid, received, status, reason,
            (SELECT count(*) FROM images WHERE study = studies.id),
            (SELECT group_concat(uid) FROM (SELECT uid FROM reports WHERE study = studies.id ORDER BY id)),
            (SELECT count(*) FROM deliveries JOIN reports ON report = reports.id WHERE study = studies.id)
        FROM studies ORDER BY id
    """
    with closing(open_database(folder, create=False)) as database:
        rows = database.execute(query).fetchall()
    for number, uid, received, status, reason, images, reports, undelivered in rows:
        when = datetime.fromtimestamp(received).astimezone().isoformat(timespec="seconds")
        listed = tuple(reports.split(",")) if reports else ()
        yield SpooledStudy(number, uid, when, status, reason, images, listed, undelivered)
