name: a paid order is priced, and a bad quantity is rejected
job: orders
given:
  new:
    - {id: 1, email: a@example.com, country: DE, status: paid, quantity: 2, price: 10.5}
    - {id: 2, email: b@example.com, country: DE, status: open, quantity: 1, price: 3}
    - {id: 3, email: c@example.com, country: SE, status: paid, quantity: many, price: 3}
expect:
  lake: [{id: 1, total: 21}]
  rejects: [{stage: typed, record: {id: 3}}]
