USE ${var:marts:-marts};

-- While it finds a row, the marts over shop.orders stay as they were.
CREATE ASSERTION no_negative_total WITH (on_failure = 'hold') AS
SELECT id, total FROM shop.orders WHERE total < 0;

-- This one only raises the alarm: countries.csv lacks a line.
CREATE ASSERTION every_sale_has_a_region AS
SELECT id, customer_id FROM sales WHERE region IS NULL;
