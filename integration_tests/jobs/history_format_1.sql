-- A job history as format 1 first had it, with one run that failed at its second step.
BEGIN TRANSACTION;
CREATE TABLE nodes (
    run INTEGER NOT NULL, attempt INTEGER NOT NULL, step INTEGER NOT NULL, unique_id TEXT NOT NULL,
    name TEXT NOT NULL, kind TEXT NOT NULL, status TEXT NOT NULL, started_at REAL NOT NULL, finished_at REAL,
    message TEXT NOT NULL, inserted INTEGER, updated INTEGER, deleted INTEGER,
    PRIMARY KEY (run, attempt, step, unique_id));
INSERT INTO "nodes" VALUES(1,1,1,'model.shop.orders','orders','copy','success',1700000000.0,1700000002.0,'3 new',3,0,0);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, job_id INTEGER NOT NULL, name TEXT NOT NULL,
    origin TEXT NOT NULL, cause TEXT NOT NULL, plan TEXT NOT NULL, run_id TEXT NOT NULL DEFAULT '',
    status INTEGER NOT NULL DEFAULT 1, attempt INTEGER NOT NULL DEFAULT 1, message TEXT NOT NULL DEFAULT '',
    reference_timestamp TEXT, owner TEXT, cancelling INTEGER NOT NULL DEFAULT 0, pruned INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL, queued_at REAL NOT NULL, started_at REAL, finished_at REAL);
INSERT INTO "runs" VALUES(1,'load',621208606,'load','command','Command line','{"steps":[{"command":"smartlake --version","optional":false},{"command":"smartlake jobs list --jobs-file other.yml --state-dir other","optional":false}],"target":null,"threads":null,"timeout_seconds":null,"overrides_steps":false}','1-237d93a7',20,1,'Step 2 (smartlake jobs list --jobs-file other.yml --state-dir other) failed with exit code 2.','2026-12-31T13:03:56.949610+00:00','6dde195216b57142',0,0,1.79872223694664144519e+09,1.79872223694664144519e+09,1.79872223694960951803e+09,1.79872223779607892041e+09);
CREATE TABLE schedules (job TEXT PRIMARY KEY, rule TEXT NOT NULL, due_at REAL NOT NULL);
CREATE TABLE steps (
    run INTEGER NOT NULL, attempt INTEGER NOT NULL, number INTEGER NOT NULL, command TEXT NOT NULL,
    status INTEGER NOT NULL, exit_code INTEGER, started_at REAL, finished_at REAL,
    PRIMARY KEY (run, attempt, number));
INSERT INTO "steps" VALUES(1,1,1,'smartlake --version',10,0,1.79872223695819139473e+09,1.79872223726879191399e+09);
INSERT INTO "steps" VALUES(1,1,2,'smartlake jobs list --jobs-file other.yml --state-dir other',20,2,1.79872223727224564556e+09,1.79872223779275226592e+09);
CREATE INDEX runs_by_job ON runs (job, id);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX loads_by_model ON nodes (unique_id, finished_at) WHERE inserted IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
PRAGMA user_version = 1;
