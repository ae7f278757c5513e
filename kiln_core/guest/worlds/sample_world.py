"""A small sample world for warming up, which does once each thing that most worlds do."""

import datetime
import enum
from typing import Any

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel
from sqlalchemy import (
    Boolean,
    Column,
    DateTime,
    Engine,
    Float,
    ForeignKey,
    Integer,
    String,
    Text,
    and_,
    func,
    or_,
    orm,
)

CALLS = (
    ("add", {"id": 1, "made": "2000-01-01T00:00:00", "parts": [{"size": "small"}]}),
    ("add", {"id": "one"}),
    ("find", {"name": "a"}),
    ("change", {"id": 1}),
    ("change", {"id": 1}),
)


def make_app(engine: Engine) -> FastAPI:
    base: Any = orm.declarative_base()

    class Box(base):  # type: ignore[misc]
        __tablename__ = "boxes"
        id = Column(Integer, primary_key=True)
        name: Any = Column(String, nullable=False)
        made: Any = Column(DateTime, default=func.now())
        is_open = Column(Boolean, default=True)
        items = orm.relationship("Item", back_populates="box")

    class Item(base):  # type: ignore[misc]
        __tablename__ = "items"
        id = Column(Integer, primary_key=True)
        box_id = Column(Integer, ForeignKey(Box.id))
        note = Column(Text)
        weight: Any = Column(Float)
        box = orm.relationship(Box, back_populates="items")

    class Size(enum.Enum):
        SMALL = "small"

    class Part(BaseModel):
        """This model is nested, so that FastAPI has to find it."""

        size: Size

    class Body(BaseModel):
        made: datetime.datetime | None = None
        parts: list[Part] = []

    app, sessions = FastAPI(), orm.sessionmaker(engine)
    base.metadata.create_all(engine)

    @app.post("/boxes/{id}", operation_id="add")
    async def add(id: int, body: Body, size: Size = Size.SMALL) -> Body:
        with sessions() as session:
            session.add(box := Box(id=id, name="a"))
            session.flush()
            session.add_all(Item(box_id=box.id, weight=weight) for weight in (1, 2))
            session.commit()
            session.refresh(box)
        return body

    @app.get("/boxes", operation_id="find")
    async def find(name: str = Query(min_length=1)) -> list[float]:
        with sessions() as session:
            named = or_(Box.name.ilike(f"%{name}%"), Box.name.in_([name]))
            boxes = session.query(Box).filter(named, Box.made >= datetime.datetime.min)
            weights = (
                session.query(Box.id, func.sum(Item.weight).label("total"))
                .join(Item, and_(Item.box_id == Box.id, Item.note.is_(None)))
                .group_by(Box.id)
                .order_by(Box.id.desc())
            )
            return [boxes.count(), len(boxes.all()[0].items), weights.limit(1).all()[0].total]

    @app.patch("/boxes/{id}", operation_id="change")
    async def change(id: int) -> Body:
        with sessions() as session:
            if not (box := session.query(Box).filter(Box.id == id).filter_by(name="a").first()):
                raise HTTPException(404)
            box.name = "b"
            session.delete(box.items[0])
            session.query(Item).filter(Item.box_id == box.id).delete()
            session.commit()
        return Body()

    return app
