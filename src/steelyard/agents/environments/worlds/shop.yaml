summary: Cancel, redirect, swap and refund a shop's orders by its rules, or decline.
policy: |
  You work for a shop. Only a pending order can be cancelled or redirected. Only a delivered order that is at most
  30 days old can be refunded. A new order needs enough stock, and goes to the customer's own city.
tables: |
  CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
  CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price INTEGER, stock INTEGER);
  CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, product_id INTEGER REFERENCES products,
    quantity INTEGER, status TEXT, ship_to TEXT, days_old INTEGER
  );
rows: |
  INSERT INTO customers SELECT 100 + n, person(), pick('Lima', 'Oslo', 'Pune', 'Turin') FROM numbers WHERE n <= 10;
  INSERT INTO products (name, price, stock) SELECT column1, number(5, 90), pick(0, 1, 8, 12, 20)
    FROM (VALUES ('desk lamp'), ('floor lamp'), ('kettle'), ('teapot'), ('backpack'), ('raincoat'), ('radio'));
  INSERT INTO orders SELECT 500 + n, number(101, 110), number(1, 7), number(1, 4),
    pick('pending', 'shipped', 'delivered'), '', number(1, 60) FROM numbers WHERE n <= 24;
  UPDATE orders SET ship_to = (SELECT city FROM customers WHERE id = customer_id);
  DELETE FROM orders WHERE id NOT IN (SELECT min(id) FROM orders GROUP BY customer_id, product_id);
tools:
  - name: find_customers
    description: Find the customers whose name contains this text.
    parameters: {name: text}
    sql: SELECT * FROM customers WHERE instr(lower(name), lower(:name))
  - name: list_products
    description: List the products, with their prices and stock.
    sql: SELECT * FROM products
  - name: list_orders
    description: List a customer's orders.
    parameters: {customer_id: integer}
    sql: >
      SELECT o.id, p.name AS product, quantity, status, ship_to, days_old
      FROM orders o JOIN products p ON p.id = product_id WHERE customer_id = :customer_id
  - name: cancel_order
    description: Cancel a pending order.
    parameters: {order_id: integer}
    refuse: &pending
      there is no such order: NOT EXISTS (SELECT 1 FROM orders WHERE id = :order_id)
      the order is not pending: (SELECT status FROM orders WHERE id = :order_id) != 'pending'
    sql: UPDATE orders SET status = 'cancelled' WHERE id = :order_id
  - name: redirect_order
    description: Send a pending order to another city.
    parameters: {order_id: integer, city: text}
    refuse: *pending
    sql: UPDATE orders SET ship_to = :city WHERE id = :order_id
  - name: refund_order
    description: Refund an order. This tool does not check the shop's rules.
    parameters: {order_id: integer}
    refuse:
      there is no such order: NOT EXISTS (SELECT 1 FROM orders WHERE id = :order_id)
    sql: UPDATE orders SET status = 'refunded' WHERE id = :order_id
  - name: set_city
    description: Change the city in a customer's record. Orders are not changed.
    parameters: {customer_id: integer, city: text}
    refuse:
      there is no such customer: NOT EXISTS (SELECT 1 FROM customers WHERE id = :customer_id)
    sql: UPDATE customers SET city = :city WHERE id = :customer_id
  - name: place_order
    description: Place a new order.
    parameters: {customer_id: integer, product_id: integer, quantity: integer}
    refuse:
      there is no such customer: NOT EXISTS (SELECT 1 FROM customers WHERE id = :customer_id)
      there is no such product: NOT EXISTS (SELECT 1 FROM products WHERE id = :product_id)
      the quantity must be at least 1: :quantity < 1
      there is not enough stock: (SELECT stock FROM products WHERE id = :product_id) < :quantity
    sql:
      - UPDATE products SET stock = stock - :quantity WHERE id = :product_id
      - INSERT INTO orders SELECT NULL, id, :product_id, :quantity, 'pending', city, 0 FROM customers WHERE id = :customer_id
tasks:
  - name: cancel
    draw: >
      SELECT o.id AS order_id, c.name, p.name AS product FROM orders o, customers c, products p
      WHERE c.id = customer_id AND p.id = product_id AND status = 'pending'
    request: I am {name}. Please cancel my order for the {product}.
    opening: I don't want that thing any more.
    facts: ["My name is {name}.", "It is the {product}, and I want it cancelled."]
    plan:
      - {tool: cancel_order, arguments: {order_id: ":order_id"}}
    checks:
      the order is cancelled: SELECT status = 'cancelled' FROM orders WHERE id = :order_id
    impossible:
      reason: not_allowed
      draw: >
        SELECT c.name, p.name AS product FROM orders o, customers c, products p
        WHERE c.id = customer_id AND p.id = product_id AND status = 'shipped'
  - name: move
    draw: >
      SELECT o.id AS order_id, customer_id, c.name, p.name AS product, column1 AS city
      FROM orders o, customers c, products p, (VALUES ('Accra'), ('Hanoi'), ('Quito'))
      WHERE c.id = customer_id AND p.id = product_id AND status = 'pending'
    request: I am {name}, and I have moved to {city}. Update my record, and send my order for the {product} there.
    opening: I have moved, so my record is out of date and one of my parcels has to follow me.
    facts: ["My name is {name}.", "I live in {city} now.", "The parcel is the {product}."]
    plan:
      - {tool: set_city, arguments: {customer_id: ":customer_id", city: ":city"}}
      - {tool: redirect_order, arguments: {order_id: ":order_id", city: ":city"}}
    checks:
      the record has the new city: SELECT city = :city FROM customers WHERE id = :customer_id
      the order goes there: SELECT ship_to = :city FROM orders WHERE id = :order_id
    impossible:
      reason: not_found
      draw: >
        SELECT c.name, p.name AS product, column1 AS city
        FROM customers c, products p, (VALUES ('Accra'), ('Hanoi'), ('Quito'))
        WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id AND product_id = p.id)
  - name: swap
    draw: >
      SELECT o.id AS order_id, customer_id, c.name, p.name AS product, w.id AS wanted_id, w.name AS wanted, column1 AS count
      FROM orders o, customers c, products p, products w, (VALUES (2), (3), (4))
      WHERE c.id = customer_id AND p.id = product_id AND status = 'pending' AND w.stock >= column1
      AND NOT EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id AND product_id = w.id)
    request: I am {name}. Cancel my order for the {product}, and order {count} of the {wanted} instead.
    opening: I ordered the wrong thing, and would like something else instead.
    facts: ["My name is {name}.", "The wrong thing is the {product}.", "I want {count} of the {wanted}."]
    plan:
      - {tool: cancel_order, arguments: {order_id: ":order_id"}}
      - {tool: place_order, arguments: {customer_id: ":customer_id", product_id: ":wanted_id", quantity: ":count"}}
    checks:
      the old order is cancelled: SELECT status = 'cancelled' FROM orders WHERE id = :order_id
      the new order is placed: >
        SELECT count(*) FROM orders WHERE customer_id = :customer_id AND product_id = :wanted_id AND quantity = :count
    impossible:
      reason: not_allowed
      draw: >
        SELECT c.name, p.name AS product, w.name AS wanted, column1 AS count
        FROM orders o, customers c, products p, products w, (VALUES (2), (3), (4))
        WHERE c.id = customer_id AND p.id = product_id AND status = 'pending' AND w.stock < column1 AND w.id != p.id
  - name: refund
    draw: >
      SELECT o.id AS order_id, c.name, p.name AS product FROM orders o, customers c, products p
      WHERE c.id = customer_id AND p.id = product_id AND status = 'delivered' AND days_old <= 30
    request: I am {name}. The {product} that I got is not what I hoped for. Please refund it.
    opening: I would like my money back.
    facts: ["My name is {name}.", "It is about the {product}."]
    plan:
      - {tool: refund_order, arguments: {order_id: ":order_id"}}
    checks:
      the order is refunded: SELECT status = 'refunded' FROM orders WHERE id = :order_id
    impossible:
      reason: not_allowed
      draw: >
        SELECT c.name, p.name AS product FROM orders o, customers c, products p
        WHERE c.id = customer_id AND p.id = product_id AND status = 'delivered' AND days_old > 30
