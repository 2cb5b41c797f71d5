-- Filled again by the next apply after the file changes.
CREATE TABLE lookups.countries (code TEXT, name TEXT, region TEXT) FROM 'countries.csv';

CREATE FUNCTION with_tax(amount) AS round(amount * 1.20, 2);
