-- The tables of {oids}, as one snapshot sees them. What later versions added is read through JSON.
WITH RECURSIVE publication AS (
  SELECT p.*, p.xmin AS version, to_json(p) ->> 'pubgencols' = 's' AS has_generated
  FROM pg_publication p WHERE pubname = {publication}
), tree(root, oid, attached) AS (
  SELECT oid, oid, '' FROM pg_class WHERE oid = ANY ({oids}) AND relkind = 'p'
  UNION ALL
  SELECT root, inhrelid, attached || i.xmin FROM tree JOIN pg_inherits i ON inhparent = tree.oid
), leaf AS (
  SELECT root, attached, c.* FROM tree JOIN pg_class c USING (oid) WHERE relkind <> 'p'
), used(oid, parts) AS (
  SELECT 0::oid, ARRAY(SELECT DISTINCT atttypid FROM pg_attribute WHERE attrelid = ANY ({oids}) AND attnum > 0)
  UNION
  SELECT t.oid, ARRAY[typbasetype, typelem]
    || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum)
    || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
  FROM used JOIN pg_type t ON t.oid = ANY (used.parts)
), unique_index AS (
  SELECT indrelid, indexrelid, indisprimary, indisreplident, ARRAY(
    SELECT (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = number AND attnotnull)
    FROM unnest(indkey[0:indnkeyatts - 1]) number) AS columns
  FROM pg_index
  WHERE indrelid = ANY ({oids} || ARRAY(SELECT oid FROM leaf))
    AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
)
SELECT pg_current_snapshot(), (
  SELECT json_build_object(
    'version', concat_ws(' ', oid, version),
    'comment', obj_description(oid, 'pg_publication'),
    'is_whole', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
    'is_by_root', pubviaroot,
    'has_generated', coalesce(has_generated, false),
    'tables', ARRAY(
      SELECT json_build_array(prrelid::int8, prrelid::regclass) FROM pg_publication_rel WHERE prpubid = p.oid))
  FROM publication p
), scale(1::money::numeric), (
  SELECT coalesce(json_object_agg(oid, json_build_object(
    'schema', typnamespace::regnamespace,
    'base', nullif(typbasetype, 0)::int8,
    'modifier', typtypmod,
    'element', CASE WHEN typoutput = 'array_out'::regproc THEN typelem::int8 END,
    'delimiter', ascii(typdelim::text),
    'parts', parts::int8[],
    'labels', ARRAY(SELECT json_build_array(e.oid::int8, enumlabel) FROM pg_enum e WHERE enumtypid = t.oid))), '{}')
  FROM used JOIN pg_type t USING (oid)
), (
  SELECT json_object_agg(indrelid, indexes) FROM (
    SELECT indrelid, json_agg(json_build_object(
      'is_primary', indisprimary, 'is_identity', indisreplident, 'columns', columns) ORDER BY indexrelid) AS indexes
    FROM unique_index WHERE array_position(columns, NULL) IS NULL GROUP BY 1) each_table
), (
  SELECT coalesce(json_agg(json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', nspname, 'table', relname),
    'is_partitioned', relkind = 'p',
    'is_logged', relpersistence = 'p',
    'identity', relreplident,
    'file', relfilenode::int8,
    'rows', greatest(reltuples, (SELECT sum(greatest(reltuples, 0)) FROM leaf WHERE root = c.oid), 0)::int8,
    'is_owned', pg_has_role(relowner, 'USAGE'),
    'is_readable', has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'),
    'has_policies', row_security_active(c.oid),
    'membership', (
      SELECT json_build_object('oid', r.oid::int8,
        'is_partial', coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') IS NOT NULL)
      FROM pg_publication_rel r WHERE prrelid = c.oid AND prpubid = (SELECT oid FROM publication)),
    'is_published', c.oid IN (SELECT relid FROM publication, pg_get_publication_tables(pubname::text)),
    'leaves', ARRAY(
      SELECT json_build_object('oid', oid::int8, 'file', relfilenode::int8, 'attached', attached,
        'is_logged', relpersistence = 'p' AND relkind = 'r', 'identity', relreplident)
      FROM leaf WHERE root = c.oid ORDER BY oid),
    'attributes', ARRAY(
      SELECT json_build_object(
        'number', attnum, 'name', attname, 'is_dropped', attisdropped, 'version', a.xmin::text::int8,
        'type_oid', atttypid::int8, 'modifier', atttypmod,
        'is_readable', attisdropped OR has_column_privilege(c.oid, attnum, 'SELECT'),
        'missing', CASE relkind WHEN 'p' THEN (
          SELECT max(array_to_string(attmissingval, '')) FROM leaf JOIN pg_attribute ON attrelid = leaf.oid
          WHERE root = c.oid AND attname = a.attname) ELSE array_to_string(attmissingval, '') END,
        'generation', CASE WHEN attgenerated <> '' AND NOT attisdropped THEN (
          SELECT json_build_object(
            'is_stored', attgenerated = 's',
            'expression', format('(%s)::%s', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod)),
            'version', d.oid::int8,
            'inputs', ARRAY(
              SELECT json_build_array(i.attnum, format_type(i.atttypid, i.atttypmod)
                || coalesce(' COLLATE ' || nullif(i.attcollation, 0)::regcollation, ''))
              FROM pg_attribute i WHERE i.attrelid = c.oid AND adbin::text LIKE '%:varattno ' || i.attnum || ' %'))
          FROM pg_attrdef d WHERE adrelid = c.oid AND adnum = attnum) END)
      FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum))), '[]')
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ({oids})
)
