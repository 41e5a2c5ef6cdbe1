-- How many timers' runs led to this one, each of which scheduled the next for at once.
ALTER TABLE schedules ADD COLUMN chain BIGINT NOT NULL DEFAULT 0;
