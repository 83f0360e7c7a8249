"""The shop's own database, which was there before any agent."""

from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

engine = create_async_engine("sqlite+aiosqlite:///orders.db", pool_size=5, max_overflow=0)
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int]
    refunded: Mapped[bool] = mapped_column(default=False)


async def create_sample_orders(count: int = 100) -> None:
    async with Session.begin() as session:
        await (await session.connection()).run_sync(Base.metadata.create_all)
        if await session.get(Order, 1) is None:
            session.add_all(Order(id=number, cents=2500) for number in range(1, count + 1))
