-- What PostgreSQL lacks, written in its own terms. docs/sql.md lists the intended differences, with their reasons.

CREATE TYPE place AS (lat float8, lon float8, tag text);

-- Each query gives one JSON value, or fails.
CREATE FUNCTION answers(queries json) RETURNS json LANGUAGE plpgsql AS $$
DECLARE query text; answer json; answers json[] := '{}';
BEGIN
  FOR query IN SELECT json_array_elements_text(queries) LOOP
    BEGIN
      EXECUTE query INTO answer;
    EXCEPTION WHEN OTHERS THEN
      answer := to_json(SQLERRM);
    END;
    answers := answers || answer;
  END LOOP;
  RETURN to_json(answers);
END $$;

-- Ranges and fractions, for the integer types that PostgreSQL does not have.
CREATE FUNCTION within(x numeric, low numeric, high numeric) RETURNS numeric STRICT LANGUAGE plpgsql AS $$
BEGIN
  IF x NOT BETWEEN low AND high THEN RAISE 'out of range'; END IF;
  RETURN x;
END $$;

CREATE FUNCTION whole(x numeric) RETURNS numeric STRICT LANGUAGE plpgsql AS $$
BEGIN
  IF x <> trunc(x) THEN RAISE 'a fraction'; END IF;
  RETURN trunc(x);
END $$;

CREATE FUNCTION try_cast(x anyelement, type text) RETURNS text STRICT LANGUAGE plpgsql AS $$
DECLARE result text;
BEGIN
  EXECUTE format('SELECT CAST($1 AS %s)::text', type) INTO result USING x;
  RETURN result;
EXCEPTION WHEN data_exception OR feature_not_supported THEN
  RETURN NULL;
END $$;

-- A constant beside a float32.
CREATE FUNCTION like_real(x anyelement) RETURNS float8 STRICT LANGUAGE plpgsql AS $$
BEGIN
  RETURN CAST(x AS real);
EXCEPTION WHEN numeric_value_out_of_range THEN
  RETURN CAST(x AS float8);
END $$;

-- The nearest float16, which may be neither infinite nor zero unless x is.
CREATE FUNCTION half(x float8) RETURNS float8 STRICT LANGUAGE plpgsql AS $$
DECLARE step float8 := 2 ^ -24; nearest float8;
BEGIN
  IF x IN (0, 'NaN', 'Infinity', '-Infinity') THEN RETURN x; END IF;
  WHILE abs(x) >= step * 2048 LOOP step := step * 2; END LOOP;
  nearest := round(x / step) * step;
  IF nearest = 0 OR abs(nearest) > 65504 THEN RAISE 'out of range'; END IF;
  RETURN nearest;
END $$;

CREATE FUNCTION unrounded(x numeric, rounded float8) RETURNS float8 STRICT LANGUAGE plpgsql AS $$
BEGIN
  IF x <> binary_value(rounded) THEN RAISE 'rounded'; END IF;
  RETURN rounded;
END $$;

CREATE FUNCTION whole_day(x timestamp) RETURNS date STRICT LANGUAGE plpgsql AS $$
BEGIN
  IF x <> date_trunc('day', x) THEN RAISE 'a time of day'; END IF;
  RETURN x;
END $$;

-- Every digit of a float. PostgreSQL's own cast keeps 15.
CREATE FUNCTION binary_value(x float8) RETURNS numeric STRICT LANGUAGE plpgsql AS $$
DECLARE factor numeric := 1;
BEGIN
  IF x IN ('NaN', 'Infinity', '-Infinity') THEN RETURN x; END IF;
  WHILE abs(x) >= float8 '9007199254740992' LOOP x := x / 2; factor := factor * 2; END LOOP;
  WHILE x <> trunc(x) LOOP x := x * 2; factor := factor * 0.5; END LOOP;
  RETURN CAST(x AS bigint) * factor;
END $$;

-- The digits that a float shows, or all of them where floats are whole numbers.
CREATE FUNCTION decimal_value(x anyelement) RETURNS numeric STRICT LANGUAGE plpgsql AS $$
BEGIN
  IF abs(x) >= 2 ^ (CASE WHEN pg_typeof(x) = 'real'::regtype THEN 24 ELSE 53 END) THEN RETURN binary_value(x); END IF;
  RETURN x::text::numeric;
END $$;

CREATE FUNCTION round_float(x float8, places bigint) RETURNS float8 STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN round(x::text::numeric, places::int); END $$;

CREATE FUNCTION trunc_float(x float8, places bigint) RETURNS float8 STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN trunc(x::text::numeric, places::int); END $$;

CREATE FUNCTION round_real(x real, places bigint) RETURNS real STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN round(x::text::numeric, places::int); END $$;

CREATE FUNCTION trunc_real(x real, places bigint) RETURNS real STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN trunc(x::text::numeric, places::int); END $$;

CREATE FUNCTION float_remainder(x float8, y float8) RETURNS float8 STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN binary_value(x) % binary_value(y); END $$;

CREATE FUNCTION nanvl(x float8, y float8) RETURNS float8 STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN CASE WHEN x = 'NaN' THEN y ELSE x END; END $$;

CREATE FUNCTION unicode_lower(x text) RETURNS text STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN lower(x COLLATE "und-x-icu"); END $$;

CREATE FUNCTION unicode_upper(x text) RETURNS text STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN upper(x COLLATE "und-x-icu"); END $$;

-- Lists. A position below zero counts from the end.
CREATE FUNCTION from_end(list anyarray, n bigint) RETURNS int STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN CASE WHEN n < 0 THEN cardinality(list) + 1 + n ELSE n END; END $$;

CREATE FUNCTION item(list anyarray, n bigint) RETURNS anyelement STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN list[from_end(list, n)]; END $$;

CREATE FUNCTION items(list anyarray, low bigint, high bigint) RETURNS anyarray STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN list[from_end(list, low):from_end(list, high)]; END $$;

CREATE FUNCTION array_has(list anyarray, x anyelement) RETURNS boolean STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN list @> ARRAY[x]; END $$;

CREATE FUNCTION array_reverse(list anyarray) RETURNS anyarray STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN ARRAY(SELECT x FROM unnest(list) WITH ORDINALITY u(x, n) ORDER BY n DESC); END $$;

CREATE FUNCTION array_sort(list anyarray) RETURNS anyarray STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN ARRAY(SELECT x FROM unnest(list) WITH ORDINALITY u(x, n) ORDER BY x, n); END $$;

CREATE FUNCTION array_distinct(list anyarray) RETURNS anyarray STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN ARRAY(SELECT x FROM unnest(list) WITH ORDINALITY u(x, n) WHERE n = array_position(list, x) ORDER BY n); END $$;

-- Maps are jsonb.
CREATE FUNCTION map_keys(map jsonb) RETURNS text[] STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN ARRAY(SELECT key FROM jsonb_each_text(map) ORDER BY key); END $$;

CREATE FUNCTION map_values(map jsonb) RETURNS bigint[] STRICT LANGUAGE plpgsql AS
$$ BEGIN RETURN ARRAY(SELECT value::bigint FROM jsonb_each_text(map) ORDER BY key); END $$;

-- PostgreSQL multiplies an interval by a float, which rounds above 2^53 microseconds.
CREATE FUNCTION times(span interval, factor bigint) RETURNS interval LANGUAGE sql IMMUTABLE STRICT AS $$
  SELECT date_trunc('day', span) * factor
    + CAST(round(extract(epoch FROM span - date_trunc('day', span)) * 1000000 * factor) || ' microseconds' AS interval)
$$;
