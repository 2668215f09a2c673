"""The analytic solution of dilepton events, arXiv:hep-ph/0603011."""
