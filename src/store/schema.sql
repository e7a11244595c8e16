-- Format 1. Times are nanoseconds since the Unix epoch; trace, span and conversation ids are hex.

-- Every text, once. Its id is its order of arrival.
CREATE TABLE contents (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,       -- BLAKE3 of the text
    size INTEGER NOT NULL,           -- bytes of the text
    data BLOB                        -- the text, or a zstd frame of it when shorter than size;
                                     -- nullable, so that a text can go while its hash stays
) STRICT;

-- A process that records. It holds the file locks/owner-<id> for as long as it lives.
CREATE TABLE owners (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    live            INTEGER NOT NULL,
    resource        INTEGER NOT NULL REFERENCES contents,   -- OpenTelemetry resource, a JSON object
    exports         INTEGER NOT NULL,
    exports_content INTEGER NOT NULL
) STRICT;
CREATE INDEX live_owners ON owners (id) WHERE live;

CREATE TABLE conversations (
    id        TEXT PRIMARY KEY,
    workspace TEXT,                                         -- real path
    head      INTEGER REFERENCES messages                   -- where its last finished request ended
) STRICT, WITHOUT ROWID;

-- One request. The totals follow its spans, so that listing traces reads no span.
CREATE TABLE traces (
    id               INTEGER PRIMARY KEY AUTOINCREMENT,
    trace_id         TEXT NOT NULL UNIQUE,
    conversation_id  TEXT REFERENCES conversations,
    workspace        TEXT,                                  -- real path
    root             INTEGER REFERENCES spans,              -- the request span that holds its answer
    title            TEXT NOT NULL DEFAULT '',
    status           TEXT NOT NULL DEFAULT 'running',
    started_at       INTEGER NOT NULL DEFAULT 0,
    ended_at         INTEGER,
    span_count       INTEGER NOT NULL DEFAULT 0,
    helper_count     INTEGER NOT NULL DEFAULT 0,
    input_tokens     INTEGER,
    output_tokens    INTEGER,
    unreported_calls INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX traces_by_start ON traces (started_at);
CREATE INDEX traces_by_workspace ON traces (workspace, started_at);

-- Written when a span starts, completed when it ends, and never changed after that.
CREATE TABLE spans (
    id             INTEGER PRIMARY KEY,   -- trace << 32 | order of arrival: a trace's spans lie together
    trace          INTEGER AS (id >> 32) REFERENCES traces,
    owner          INTEGER NOT NULL REFERENCES owners,
    span_id        TEXT NOT NULL,
    parent_span_id TEXT,
    kind           TEXT NOT NULL,
    otel_kind      TEXT NOT NULL,
    name           TEXT NOT NULL,
    summary        TEXT,
    status         TEXT NOT NULL,
    outcome        TEXT,
    error          TEXT,
    helper         TEXT,
    iteration      INTEGER,
    started_at     INTEGER NOT NULL,
    ended_at       INTEGER,
    input          INTEGER REFERENCES messages,
    output         INTEGER REFERENCES messages,
    input_tokens   INTEGER,
    output_tokens  INTEGER,
    attributes     TEXT,                  -- JSON: those that have no column
    events         TEXT,                  -- JSON
    links          TEXT,                  -- JSON
    UNIQUE (span_id, trace)
) STRICT;
CREATE INDEX open_spans ON spans (owner) WHERE ended_at IS NULL;

-- The history tree. Parallel tool results are stored as they come, so a parent may arrive after
-- its child, or never if the process dies. That is why references are not enforced.
CREATE TABLE messages (
    id        INTEGER PRIMARY KEY,        -- owner << 32 | a counter: known before it is written
    parent    INTEGER REFERENCES messages,
    root      INTEGER NOT NULL REFERENCES messages,
    trace     INTEGER NOT NULL REFERENCES traces,
    span_id   TEXT NOT NULL,              -- the span that produced it
    source    INTEGER REFERENCES messages,
    role      TEXT NOT NULL,
    call_id   TEXT,
    framing   TEXT,                       -- JSON: the byte ranges of text that the runtime added
    text      INTEGER REFERENCES contents,
    reasoning INTEGER REFERENCES contents,
    calls     INTEGER REFERENCES contents,   -- JSON
    tools     INTEGER REFERENCES contents,   -- JSON
    opaque    INTEGER REFERENCES contents    -- JSON
) STRICT;

-- Ended spans that no collector has accepted yet, in the order they ended.
CREATE TABLE export_queue (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    span   INTEGER NOT NULL REFERENCES spans,
    sender INTEGER NOT NULL REFERENCES owners,
    parked INTEGER NOT NULL DEFAULT 0     -- a collector rejected it, so it waits behind the others
) STRICT;
CREATE INDEX export_queue_by_sender ON export_queue (sender, parked);
