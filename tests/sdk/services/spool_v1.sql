-- A spool as format version 1 wrote it. Never change this file.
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
PRAGMA user_version = 1;
COMMIT;

INSERT INTO studies VALUES (1, '1.2.3', 1, 1800000000, 'waiting', NULL, 0, 123456789);
INSERT INTO images VALUES (1, '1.5', '0', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.dcm');
INSERT INTO studies VALUES (2, '1.2.4', 1, 1800000000, 'refused', 'image 1: the image is blank', 1, NULL);
INSERT INTO studies VALUES (3, '1.2.5', 1, 1800000000, 'drafted', NULL, 1, NULL);
INSERT INTO reports VALUES (1, 3, '2.25.7', '0', X'5352');
INSERT INTO deliveries VALUES (1, 'folder', 3, 123456789);
