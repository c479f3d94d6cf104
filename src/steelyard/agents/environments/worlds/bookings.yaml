summary: Book, cancel and move meeting rooms by the office's rules, or decline.
policy: |
  You manage an office's meeting rooms for today. A booking lasts one hour. Always book the smallest free room with
  enough seats; if there is none, the booking is not allowed. A booking that is moved keeps its room.
tables: |
  CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT);
  CREATE TABLE rooms (id INTEGER PRIMARY KEY, name TEXT, seats INTEGER);
  CREATE TABLE bookings (id INTEGER PRIMARY KEY, person_id INTEGER, room_id INTEGER, hour INTEGER, UNIQUE (room_id, hour));
rows: |
  INSERT INTO people SELECT 20 + n, person() FROM numbers WHERE n <= 12;
  INSERT INTO rooms VALUES (1, 'Birch', number(8, 10)), (2, 'Cedar', number(2, 4)), (3, 'Elm', number(12, 16)), (4, 'Oak', number(5, 7));
  INSERT OR IGNORE INTO bookings SELECT 300 + n, number(21, 32), number(1, 4), number(9, 14) FROM numbers WHERE n <= 18;
  DELETE FROM bookings WHERE id NOT IN (SELECT min(id) FROM bookings GROUP BY person_id, hour);
tools:
  - name: find_people
    description: Find the people whose name contains this text.
    parameters: {name: text}
    sql: SELECT * FROM people WHERE instr(lower(name), lower(:name))
  - name: list_rooms
    description: List the rooms and their seats.
    sql: SELECT * FROM rooms
  - name: list_bookings
    description: List the bookings that start at an hour, from 0 to 23.
    parameters: {hour: integer}
    sql: SELECT * FROM bookings WHERE hour = :hour
  - name: book
    description: Book a room for a person.
    parameters: {person_id: integer, room_id: integer, hour: integer}
    refuse:
      there is no such person: NOT EXISTS (SELECT 1 FROM people WHERE id = :person_id)
      there is no such room: NOT EXISTS (SELECT 1 FROM rooms WHERE id = :room_id)
      the room is taken: EXISTS (SELECT 1 FROM bookings WHERE room_id = :room_id AND hour = :hour)
    sql: INSERT INTO bookings VALUES (NULL, :person_id, :room_id, :hour)
  - name: cancel
    description: Cancel a booking.
    parameters: {booking_id: integer}
    refuse:
      there is no such booking: NOT EXISTS (SELECT 1 FROM bookings WHERE id = :booking_id)
    sql: DELETE FROM bookings WHERE id = :booking_id
  - name: move
    description: Move a booking to another hour, in the same room. Use this instead of cancelling and booking again.
    parameters: {booking_id: integer, hour: integer}
    refuse:
      there is no such booking: NOT EXISTS (SELECT 1 FROM bookings WHERE id = :booking_id)
      the room is taken: EXISTS (SELECT 1 FROM bookings a JOIN bookings b USING (room_id) WHERE a.id = :booking_id AND b.hour = :hour)
    sql: UPDATE bookings SET hour = :hour WHERE id = :booking_id
tasks:
  - name: book
    draw: >
      SELECT p.id AS person_id, p.name, h.hour, column1 AS size, r.id AS room_id, min(r.seats)
      FROM people p, (SELECT DISTINCT hour FROM bookings) h, (VALUES (3), (6), (9), (12)), rooms r
      WHERE r.seats >= column1 AND r.id NOT IN (SELECT room_id FROM bookings WHERE hour = h.hour)
      GROUP BY p.id, h.hour, column1
    request: I am {name}. Book me a room for {size} people at {hour}:00.
    opening: I need somewhere to hold a meeting.
    facts: ["My name is {name}.", "There will be {size} of us.", "It starts at {hour}:00."]
    plan:
      - {tool: book, arguments: {person_id: ":person_id", room_id: ":room_id", hour: ":hour"}}
    checks:
      the smallest free room is booked: SELECT person_id = :person_id FROM bookings WHERE room_id = :room_id AND hour = :hour
    impossible:
      reason: not_allowed
      draw: >
        SELECT p.name, h.hour, column1 AS size FROM people p, (SELECT DISTINCT hour FROM bookings) h, (VALUES (3), (6), (9), (12))
        WHERE NOT EXISTS (SELECT 1 FROM rooms WHERE seats >= column1 AND id NOT IN (SELECT room_id FROM bookings WHERE hour = h.hour))
  - name: cancel
    draw: SELECT b.id AS booking_id, name, hour FROM bookings b JOIN people p ON p.id = person_id
    request: I am {name}. Cancel my booking at {hour}:00.
    opening: My meeting is off.
    facts: ["My name is {name}.", "It was to start at {hour}:00."]
    plan:
      - {tool: cancel, arguments: {booking_id: ":booking_id"}}
    checks:
      the booking is gone: NOT EXISTS (SELECT 1 FROM bookings WHERE id = :booking_id)
    impossible:
      reason: not_found
      draw: >
        SELECT name, h.hour FROM people p, (SELECT DISTINCT hour FROM bookings) h
        WHERE NOT EXISTS (SELECT 1 FROM bookings WHERE person_id = p.id AND hour = h.hour)
  - name: move
    draw: >
      SELECT b.id AS booking_id, name, b.hour, h.hour AS new_hour
      FROM bookings b, people p, (SELECT DISTINCT hour FROM bookings) h
      WHERE p.id = person_id AND NOT EXISTS (SELECT 1 FROM bookings WHERE room_id = b.room_id AND hour = h.hour)
    request: I am {name}. Move my booking from {hour}:00 to {new_hour}:00.
    opening: The time of my meeting has changed.
    facts: ["My name is {name}.", "It was to start at {hour}:00.", "Now it starts at {new_hour}:00."]
    plan:
      - {tool: move, arguments: {booking_id: ":booking_id", hour: ":new_hour"}}
    checks:
      the booking is moved: SELECT hour = :new_hour FROM bookings WHERE id = :booking_id
    impossible:
      reason: not_allowed
      draw: >
        SELECT name, b.hour, other.hour AS new_hour FROM bookings b, people p, bookings other
        WHERE p.id = b.person_id AND other.room_id = b.room_id AND other.id != b.id
