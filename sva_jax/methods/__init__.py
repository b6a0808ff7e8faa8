"""Scores, searches, attacks and whole methods, each written for one clip."""
