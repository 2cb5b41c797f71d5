CREATE TABLE lookup.countries FROM 'countries.csv';

CREATE VIEW marts.about AS SELECT '${var:note}' AS note;

CREATE MATERIALIZED VIEW marts.lengths AS
SELECT code, avg(length(name)) AS mean FROM lookup.countries GROUP BY code;
