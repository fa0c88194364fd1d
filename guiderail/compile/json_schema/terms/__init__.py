"""The regular languages of JSON: strings, numbers, formats and punctuation."""
