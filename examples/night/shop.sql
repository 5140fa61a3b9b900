-- Three orders for each of the last four days.
CREATE TABLE orders (id bigint PRIMARY KEY, placed_on date NOT NULL, total numeric(10, 2) NOT NULL);
INSERT INTO orders
SELECT n, (now() AT TIME ZONE 'UTC')::date - 1 - (n - 1) / 3, n * 10.25 FROM generate_series(1, 12) n;
