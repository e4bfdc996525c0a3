"""All that needs formulaic: operators, contrasts and bases.

Its modules are imported where they are used, since formulaic loads some 400 others, and a sum of
main effects needs none of them.
"""
