"""IF-THEN rules: evolved rule sets, RISE, SUNRISE, and rules with a formula in each leaf."""
