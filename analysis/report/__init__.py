"""Tables as text, the HTML page, and the report on a study."""
