"""Recipes: from data to a measured table, beside a published one."""
