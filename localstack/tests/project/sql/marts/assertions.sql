CREATE ASSERTION marts.named AS SELECT code FROM lookup.countries WHERE name IS NULL;
