"""The one registry of normalisers and combiners, and the statistics they are fitted from."""
