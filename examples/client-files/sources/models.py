from datetime import date
from decimal import Decimal

from pydantic import BaseModel, ConfigDict, Field


class Order(BaseModel):
    # Let unknown columns through, so that the dataset's contract sees them.
    model_config = ConfigDict(extra="allow")

    order_id: str
    ordered_on: date
    email: str = Field(pattern="@")
    city: str
    amount: Decimal = Field(gt=0)
