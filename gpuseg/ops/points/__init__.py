"""Operations on point sets."""
