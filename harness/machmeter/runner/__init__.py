"""Turns a job into a record. `bench`, asv, the gate, `fleet` and the studies all come here."""
