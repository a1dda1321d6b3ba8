"""What runs on the measured side.

That side may be Python 3.6 with nothing but the wheel installed. So these modules use only the
standard library and the framework under test, and import each other by relative names.
"""
