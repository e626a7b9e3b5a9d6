"""SQL as text: names, parsing, what a query reads, and edits that keep the rest intact."""
