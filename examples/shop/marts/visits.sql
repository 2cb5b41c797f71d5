USE ${var:marts:-marts};

CREATE MATERIALIZED VIEW visits WITH (schedule = '${var:schedule:-*/5 * * * *}') AS
SELECT customer_id, window_start AS started_at, count(*) AS pages
FROM TABLE(SESSION(TABLE web.page_view PARTITION BY customer_id, DESCRIPTOR(clicked_at), INTERVAL '30' MINUTE))
GROUP BY customer_id, window_start, window_end;
