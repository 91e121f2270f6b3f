"""The spool's stored form, and its migration."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal

from kgrrg_sdk.errors import ServiceError

DATABASE, VERSION = "spool.sqlite", 3

Status = Literal["waiting", "drafted", "refused", "error"]

# `due` is on the monotonic clock, so that setting the time disturbs nothing. A start sets it anew.
_TO_VERSION_1 = """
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
"""
# `disputed` has the images that a study held when it was refused for two patients. Some spools of version 1 have it.
_TO_VERSION_2 = """
CREATE TABLE IF NOT EXISTS disputed (file TEXT PRIMARY KEY REFERENCES images (file) ON DELETE CASCADE);
ALTER TABLE studies ADD reason_code TEXT;
ALTER TABLE studies ADD priority TEXT;
UPDATE studies SET reason_code = 'different_patients' WHERE instr(reason, 'the images name different patients');
ALTER TABLE reports RENAME TO documents;
ALTER TABLE documents ADD kind TEXT NOT NULL DEFAULT 'sr';
ALTER TABLE deliveries RENAME TO owed;
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    route TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending',
    made REAL NOT NULL,
    urgent INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    refusals INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    fault TEXT,
    UNIQUE (document, route)
);
CREATE INDEX deliveries_pending ON deliveries (route, urgent DESC, id) WHERE state = 'pending';
INSERT INTO deliveries (document, route, made, attempts, due)
    SELECT report, route, received, owed.attempts, owed.due
    FROM owed JOIN documents ON report = documents.id JOIN studies ON study = studies.id ORDER BY report;
DROP TABLE owed;
"""
# Two patients may now share a study's UID. `films.py` explains the new tables, which outlast their studies.
_TO_VERSION_3 = """
CREATE TABLE rebuilt (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    received REAL NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'waiting',
    reason TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL,
    reason_code TEXT,
    priority TEXT
);
INSERT INTO sqlite_sequence SELECT 'rebuilt', seq FROM sqlite_sequence WHERE name = 'studies';
INSERT INTO rebuilt SELECT * FROM studies;
DROP TABLE studies;
ALTER TABLE rebuilt RENAME TO studies;
CREATE INDEX studies_uid ON studies (uid);
CREATE INDEX studies_due ON studies (due) WHERE due IS NOT NULL;
CREATE INDEX studies_received ON studies (received);
ALTER TABLE images ADD arrival INTEGER NOT NULL DEFAULT 0;
ALTER TABLE images ADD picture TEXT;
ALTER TABLE images ADD label TEXT;
CREATE INDEX images_uid ON images (uid);
CREATE INDEX images_picture ON images (picture, label);
ALTER TABLE documents ADD role TEXT NOT NULL DEFAULT 'replacement';
CREATE TABLE barred (mark TEXT NOT NULL, cause TEXT NOT NULL, PRIMARY KEY (mark, cause));
CREATE TABLE forgotten (study TEXT, number INTEGER, digest TEXT, picture TEXT, label TEXT, kinds TEXT);
CREATE INDEX forgotten_study ON forgotten (study);
CREATE TABLE orders (mark TEXT PRIMARY KEY, study TEXT NOT NULL);
-- A draft that was left standing when its study was refused for two patients is withdrawn now.
UPDATE studies SET due = 0, attempts = 0
    WHERE reason_code = 'different_patients' AND id IN (SELECT study FROM documents WHERE kind != 'json');
"""
_SETTINGS = "journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"


def open_database(folder: Path, role: Literal["owner", "reader", "editor"]) -> sqlite3.Connection:
    """A connection to the spool's database. Callers keep their threads apart.

    Only the owner migrates it, since an older node may still run. A reader of an old one gets a migrated copy.
    """
    if role != "owner" and not (folder / DATABASE).is_file():
        raise ServiceError(f"{folder} is not a spool")
    try:
        if role == "owner":
            (folder / DATABASE).touch(0o600)  # it holds whole reports, and the folder may be open to others
        database = sqlite3.connect(folder / DATABASE, check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION or (version < VERSION and role == "editor"):
            database.close()
            cure = "upgrade kgrrg" if version > VERSION else "start its node once with this release"
            raise ServiceError(
                f"the spool {folder} has format version {version}, and this release has {VERSION}; {cure}"
            )
        if version < VERSION and role == "reader":
            with closing(database) as stored:
                stored.backup(database := sqlite3.connect(":memory:"))
        for setting in _SETTINGS:
            database.execute(f"PRAGMA {setting}")
        if steps := "".join((_TO_VERSION_1, _TO_VERSION_2, _TO_VERSION_3)[version:]):
            database.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
        # Not before, or rebuilding a table would empty the others.
        database.execute("PRAGMA foreign_keys = ON")
    except sqlite3.Error as error:
        raise ServiceError(f"cannot open the spool {folder}: {error}") from error
    return database
