-- What a kept call's randomness drew on, in hex. It is null if the call was given no seed.
ALTER TABLE journal ADD COLUMN seed TEXT;
