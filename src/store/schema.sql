-- Format 1. Times are nanoseconds since the Unix epoch; trace, span and conversation ids are hex.

-- Every text and file version, once. Its id is its order of arrival.
CREATE TABLE contents (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,       -- BLAKE3 of the text
    size INTEGER NOT NULL,           -- bytes of the text
    data BLOB                        -- the text, or a zstd frame of it when shorter than size;
                                     -- NULL once it is erased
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
    id      TEXT PRIMARY KEY,
    head    INTEGER REFERENCES messages,                    -- the main agent's newest message
    agent   TEXT,                                           -- the profile that has it, if not main
    allowed TEXT NOT NULL DEFAULT '[]'                      -- JSON: tools that need no more approval
) STRICT, WITHOUT ROWID;

-- The newest message of each helper that has not ended: where it goes on after a crash.
CREATE TABLE helper_heads (
    helper TEXT PRIMARY KEY,
    head   INTEGER NOT NULL REFERENCES messages
) STRICT, WITHOUT ROWID;

-- A conversation as its user saw it.
CREATE TABLE events (
    conversation  TEXT NOT NULL REFERENCES conversations,
    id            INTEGER NOT NULL,       -- microseconds, so that none is used again after a crash
    trace         INTEGER NOT NULL REFERENCES traces,
    helper        TEXT,
    helper_number INTEGER,
    text          INTEGER REFERENCES contents,
    what          TEXT NOT NULL,          -- JSON
    PRIMARY KEY (conversation, id)
) STRICT, WITHOUT ROWID;

-- One call of a chat client's. See exchanges.rs.
CREATE TABLE exchanges (
    id              INTEGER PRIMARY KEY,
    trace_id        TEXT NOT NULL UNIQUE,
    conversation_id TEXT NOT NULL REFERENCES conversations,
    parent          TEXT,                 -- a trace_id
    chat            TEXT NOT NULL,
    asked           TEXT NOT NULL,
    reply_id        TEXT,
    agent           TEXT NOT NULL,
    instructions    TEXT NOT NULL,
    reply           INTEGER REFERENCES contents,
    delivered       INTEGER NOT NULL DEFAULT 0,
    replaced        INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX exchanges_by_history ON exchanges (asked);
CREATE INDEX exchanges_by_conversation ON exchanges (conversation_id);
CREATE INDEX exchanges_by_parent ON exchanges (chat, parent);

-- One request. The totals follow its spans, so that listing traces reads no span.
CREATE TABLE traces (
    id               INTEGER PRIMARY KEY AUTOINCREMENT,
    trace_id         TEXT NOT NULL UNIQUE,
    conversation_id  TEXT REFERENCES conversations,
    workspace        TEXT,                                  -- real path
    origin           TEXT,
    schedule         TEXT,
    fork_of          TEXT,                                  -- a trace_id
    root             INTEGER REFERENCES spans,              -- its newest request span, with its answer
    told             INTEGER REFERENCES spans,              -- the root whose interruption the model knows of
    deleted          TEXT,                                  -- 'record', or 'writes' if their contents go too
    title            TEXT NOT NULL DEFAULT '',
    status           TEXT NOT NULL DEFAULT 'running',
    started_at       INTEGER NOT NULL DEFAULT 0,
    ended_at         INTEGER,
    span_count       INTEGER NOT NULL DEFAULT 0,
    indexed          INTEGER NOT NULL DEFAULT 0,            -- its first spans, which step_words has
    helper_count     INTEGER NOT NULL DEFAULT 0,
    warnings         INTEGER,                               -- of its findings, once they are counted
    input_tokens     INTEGER,
    output_tokens    INTEGER,
    cost_usd         REAL,
    unreported_calls INTEGER NOT NULL DEFAULT 0,
    estimated_tokens INTEGER NOT NULL DEFAULT 0,
    unpriced_calls   INTEGER NOT NULL DEFAULT 0,
    -- Of a received trace: how often and when spans last came, and when its steps are next worked out.
    arrivals         INTEGER NOT NULL DEFAULT 0,
    arrived_at       INTEGER,
    due_at           INTEGER
) STRICT;
CREATE INDEX unsettled_traces ON traces (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX traces_by_start ON traces (started_at);
CREATE INDEX traces_by_workspace ON traces (workspace);
CREATE INDEX traces_by_conversation ON traces (conversation_id, started_at);
CREATE INDEX unindexed_traces ON traces (id) WHERE indexed < span_count;
CREATE INDEX unfinished_traces ON traces (started_at) WHERE status IN ('running', 'interrupted');

-- Written when a span starts, completed when it ends, and never changed after that.
CREATE TABLE spans (
    id             INTEGER PRIMARY KEY,   -- trace << 32 | order of arrival: a trace's spans lie together
    trace          INTEGER AS (id >> 32) REFERENCES traces,
    owner          INTEGER REFERENCES owners,   -- NULL if it was received
    span_id        TEXT NOT NULL,
    parent_span_id TEXT,
    kind           TEXT NOT NULL,
    otel_kind      TEXT NOT NULL,
    name           TEXT NOT NULL,
    summary        TEXT,
    status         TEXT NOT NULL,
    outcome        TEXT,
    error          TEXT,
    mark           TEXT,                  -- in a fork. A span that is reused keeps its id
    helper         TEXT,
    iteration      INTEGER,
    started_at     INTEGER NOT NULL,
    ended_at       INTEGER,
    input          INTEGER REFERENCES messages,
    output         INTEGER REFERENCES messages,
    input_tokens   INTEGER,
    output_tokens  INTEGER,
    estimated_tokens INTEGER,
    cost_usd       REAL,
    attributes     TEXT,                  -- JSON: those that have no column
    events         TEXT,                  -- JSON
    links          TEXT,                  -- JSON
    UNIQUE (span_id, trace)
) STRICT;
CREATE INDEX open_spans ON spans (owner) WHERE ended_at IS NULL;

-- Spans from elsewhere, as OTLP protobuf. Their traces' rows in `spans` and `messages` are worked
-- out from these, and replaced whenever more come.
CREATE TABLE received (
    trace   INTEGER NOT NULL REFERENCES traces,
    span_id TEXT NOT NULL,
    sender  INTEGER NOT NULL REFERENCES contents,   -- its ResourceSpans, without the span
    chunks  TEXT NOT NULL,                          -- JSON: the contents that hold the span, in order
    start   INTEGER NOT NULL,                       -- its bytes among theirs
    end     INTEGER NOT NULL,
    PRIMARY KEY (trace, span_id)
) STRICT, WITHOUT ROWID;

-- The words and values of each step, under its span's id. Searches fill it, so that runs need not.
CREATE VIRTUAL TABLE step_words USING fts5 (
    words, content = '', contentless_delete = 1, detail = none, tokenize = 'ascii'
);

-- The history tree. Parallel tool results are stored as they come, so a parent may arrive after
-- its child, or never if the process dies. That is why references are not enforced.
CREATE TABLE messages (
    id        INTEGER PRIMARY KEY,        -- owner << 32 | a counter: known before it is written.
                                          -- In a received trace, -(trace << 32 | a counter)
    parent    INTEGER REFERENCES messages,
    root      INTEGER NOT NULL REFERENCES messages,
    trace     INTEGER NOT NULL REFERENCES traces,
    span_id   TEXT NOT NULL,              -- the span that produced it
    source    INTEGER REFERENCES messages,
    quotes    TEXT,                       -- JSON: the messages that it is inferred to draw on
    reports   TEXT,                       -- the helper whose result it is
    role      TEXT NOT NULL,
    call_id   TEXT,
    framing   TEXT,                       -- JSON: the byte ranges of text that the runtime added
    files     TEXT,                       -- JSON: the paths and hashes of the files and notes it shows
    text      INTEGER REFERENCES contents,
    reasoning INTEGER REFERENCES contents,
    calls     INTEGER REFERENCES contents,   -- JSON
    tools     INTEGER REFERENCES contents,   -- JSON
    opaque    INTEGER REFERENCES contents    -- JSON
) STRICT;
CREATE INDEX delivered_results ON messages (reports) WHERE reports IS NOT NULL;

-- The ledger. A row is committed before its change is made, and never changed.
CREATE TABLE writes (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    at            INTEGER NOT NULL,
    trace_id      TEXT,                          -- NULL for the operator's commands
    span_id       TEXT,
    helper        TEXT,
    helper_number INTEGER,
    holder        TEXT,
    iteration     INTEGER,
    tool          TEXT NOT NULL,
    approval      TEXT,                          -- a span
    approved_by   TEXT,
    kind          TEXT NOT NULL,
    action        TEXT NOT NULL,
    workspace     TEXT,                          -- real path
    target        TEXT NOT NULL,                 -- a path in the workspace, a note's title, or a tool
    old           INTEGER REFERENCES contents,   -- NULL where there is no file or note
    new           INTEGER REFERENCES contents,
    old_mode      INTEGER,                       -- st_mode: a link's content is where it points
    new_mode      INTEGER,
    folder        TEXT,                          -- the topmost folder that was made for it
    undoes        TEXT                           -- JSON: the writes that it takes back
) STRICT;
CREATE INDEX writes_by_trace ON writes (trace_id);
CREATE INDEX writes_by_target ON writes (workspace, target);
CREATE INDEX undos ON writes (id) WHERE undoes IS NOT NULL;
CREATE INDEX erasures ON writes (id) WHERE kind = 'erasure';

-- The writes that forks would have made, as in `writes`.
CREATE TABLE proposals (
    id            INTEGER PRIMARY KEY,
    at            INTEGER NOT NULL,
    trace_id      TEXT NOT NULL,
    span_id       TEXT NOT NULL,
    helper        TEXT,
    helper_number INTEGER,
    holder        TEXT,
    iteration     INTEGER,
    tool          TEXT NOT NULL,
    kind          TEXT NOT NULL,
    action        TEXT NOT NULL,
    workspace     TEXT,
    target        TEXT NOT NULL,
    old           INTEGER REFERENCES contents,
    new           INTEGER REFERENCES contents,
    old_mode      INTEGER,
    new_mode      INTEGER
) STRICT;
CREATE INDEX proposals_by_trace ON proposals (trace_id);

-- Each write's intent and then its outcome, hashed with the link before. See chain.rs.
CREATE TABLE chain (
    id    INTEGER PRIMARY KEY,
    write INTEGER NOT NULL REFERENCES writes,
    state TEXT NOT NULL,
    hash  BLOB NOT NULL
) STRICT;
CREATE INDEX chain_by_write ON chain (write, state);

-- Each note's latest write, and its words under that write's id.
CREATE TABLE notes (
    title TEXT PRIMARY KEY COLLATE NOCASE,
    write INTEGER NOT NULL REFERENCES writes
) STRICT, WITHOUT ROWID;
CREATE VIRTUAL TABLE note_words USING fts5 (
    title, text, content = '', contentless_delete = 1,
    tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
);

CREATE TABLE spending (
    day      INTEGER NOT NULL,                   -- UTC, from the Unix epoch
    owner    INTEGER NOT NULL REFERENCES owners,
    cost_usd REAL NOT NULL,
    PRIMARY KEY (day, owner)
) STRICT, WITHOUT ROWID;

-- Ended spans that no collector has accepted yet, in the order they ended.
CREATE TABLE export_queue (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    span   INTEGER NOT NULL REFERENCES spans,
    sender INTEGER NOT NULL REFERENCES owners,
    parked INTEGER NOT NULL DEFAULT 0     -- a collector rejected it, so it waits behind the others
) STRICT;
CREATE INDEX export_queue_by_sender ON export_queue (sender, parked);
