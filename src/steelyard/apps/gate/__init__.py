"""The gate for a small suite: which cases did a change break?"""
