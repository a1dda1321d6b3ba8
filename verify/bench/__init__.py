"""The comparison: is the candidate faster, with the same results?"""
