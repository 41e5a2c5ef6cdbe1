-- The checkout as one would write it by hand. The two rows that everyone wants are locked last,
-- and nothing is done while they are held that could be done before.

CREATE TABLE carts (id bigint PRIMARY KEY, lines jsonb NOT NULL);
CREATE TABLE stock (sku text PRIMARY KEY, remaining bigint NOT NULL CHECK (remaining >= 0));
CREATE TABLE counters (name text PRIMARY KEY, value bigint NOT NULL);
CREATE TABLE orders (number bigint PRIMARY KEY, lines jsonb NOT NULL, total_cents bigint NOT NULL);
CREATE TABLE audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    event text NOT NULL,
    cart bigint NOT NULL
);
INSERT INTO counters VALUES ('orders', 0);

CREATE FUNCTION checkout(cart_id bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cart jsonb;
    total bigint;
    item record;
    order_number bigint;
BEGIN
    DELETE FROM carts WHERE id = cart_id RETURNING lines INTO STRICT cart;
    INSERT INTO audit (event, cart) VALUES ('checkout', cart_id);
    SELECT sum(quantity * price_cents) INTO total
    FROM jsonb_to_recordset(cart) AS line(quantity bigint, price_cents bigint);
    FOR item IN
        SELECT sku, sum(quantity)::bigint AS quantity
        FROM jsonb_to_recordset(cart) AS line(sku text, quantity bigint)
        GROUP BY sku ORDER BY sku
    LOOP
        UPDATE stock SET remaining = remaining - item.quantity
        WHERE sku = item.sku AND remaining >= item.quantity;
        IF NOT FOUND THEN
            RAISE EXCEPTION 'sold out';
        END IF;
    END LOOP;
    UPDATE counters SET value = value + 1 WHERE name = 'orders' RETURNING value INTO order_number;
    INSERT INTO orders VALUES (order_number, cart, total);
    RETURN order_number;
END
$$;
