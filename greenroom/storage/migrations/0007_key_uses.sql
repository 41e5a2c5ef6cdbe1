-- Null for a key that 0.1.0 made, before this migration or beside a newer server.
ALTER TABLE keys ADD COLUMN secret_end TEXT;

-- Apart from the keys, so that noting a use never waits for a revocation or an erasure.
CREATE TABLE key_uses (key_id TEXT PRIMARY KEY, used_at BIGINT NOT NULL);
