"""Finds what there is to audit: in archives, folders, environments and package indexes."""
