# Flights from New York in the first half of 2013. See README.md.
sources:
  flights:
    type: http
    id: id
    time: ts
    fields:
      cancelled: bool
      # No constraint reads these. They are declared so that a cause can name them.
      carrier: text
      origin: text
      dest: text
      distance: number
      dep_delay: number     # absent exactly when a flight is cancelled, so the search passes over it

constraints:
  - name: cancellations
    source: flights
    mean: cancelled
    at_most: 5%
    bursts: violate         # every bad day counts, although such days are usual
