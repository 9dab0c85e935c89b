"""Opening what earlier releases stored: migrations of each file, and the rules of each revision.

Nothing else in the project compares version numbers, and this package imports none of it.
"""
