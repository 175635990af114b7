"""Operations on edge lists, pixel grids and forests."""
