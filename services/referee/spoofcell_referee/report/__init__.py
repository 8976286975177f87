"""Tables, sentences, figures and the page, all computed from the rows."""
