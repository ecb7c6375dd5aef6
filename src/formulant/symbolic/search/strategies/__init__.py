"""The strategies from which a search episode takes its inputs, terms and initial trees."""
