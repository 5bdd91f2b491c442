sources:
  flights:
    type: http
    id: id
    time: ts
    fields: {carrier: text, origin: text, dest: text, distance: number, dep_delay: number, cancelled: bool}

constraints:
  - name: cancellations
    source: flights
    mean: cancelled
    at_most: 5%
    bursts: violate
