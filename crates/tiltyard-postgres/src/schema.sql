-- Clients that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('tiltyard.schema'));

DO $create$ BEGIN
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'tiltyard' AND tablename = 'store') THEN RETURN; END IF;
-- An administrator may have made it, for a user who may not.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tiltyard') THEN CREATE SCHEMA tiltyard; END IF;

CREATE TABLE tiltyard.store AS SELECT 1 AS schema_version, gen_random_uuid()::text AS id;

-- A table's row is the lock on its versions. It outlasts them, to show a late claim that some have come and gone.
CREATE TABLE tiltyard.tables (location text COLLATE "C" PRIMARY KEY, deletions bigint NOT NULL DEFAULT 0);

CREATE TABLE tiltyard.versions (
    location text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    path text NOT NULL,
    size bigint,
    -- Tells the record from one of a later table in the same place.
    serial bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (location, version)
);

-- It writes the rows, so that under a stricter isolation level a stale snapshot fails and does not decide.
CREATE FUNCTION tiltyard.lock(locations text[]) RETURNS void LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    INSERT INTO tiltyard.tables (location) SELECT DISTINCT location COLLATE "C" FROM unnest(locations) location ORDER BY 1
    ON CONFLICT (location) DO UPDATE SET location = excluded.location;
$$;

-- A claim without a path is of a table that was only read.
CREATE FUNCTION tiltyard.claim(
    locations text[], numbers bigint[], follows bigint[], deletions_seen bigint[], paths text[], sizes bigint[]
) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    PERFORM tiltyard.lock(locations);
    IF EXISTS (
        SELECT FROM unnest(locations, numbers, follows, deletions_seen) claim(location, version, followed, seen)
            JOIN tiltyard.tables USING (location),
            LATERAL (SELECT max(version) AS highest FROM tiltyard.versions WHERE location = claim.location) held
        WHERE highest >= claim.version OR highest IS DISTINCT FROM followed OR deletions <> seen
    ) THEN RETURN false; END IF;
    INSERT INTO tiltyard.versions (location, version, path, size)
    SELECT * FROM unnest(locations, numbers, paths, sizes) claim(location, version, path, size) WHERE path IS NOT NULL;
    RETURN true;
END $$;

-- The staged manifest is deleted next, so this has to be durable too.
CREATE FUNCTION tiltyard.finalize(place text, number bigint, staged text, placed text, bytes bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    UPDATE tiltyard.versions SET path = placed, size = bytes WHERE location = place AND version = number AND path = staged;
$$;

CREATE FUNCTION tiltyard.forget(place text, through bigint, last_serial bigint) RETURNS void LANGUAGE sql AS $$
    SELECT tiltyard.lock(ARRAY[place]);
    DELETE FROM tiltyard.versions WHERE location = place AND version <= through AND serial <= last_serial;
    UPDATE tiltyard.tables SET deletions = deletions + 1 WHERE location = place;
$$;
END $create$;
