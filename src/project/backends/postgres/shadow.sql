-- A draft's own schema, which is named in place of `home`. See shadow.py.
-- Its tables are unlogged, which keeps them out of a publication `for all tables`.
create schema home;
grant usage on schema home to public;  -- For a role that a hook takes on. No table is open to it.

-- One row. `left_aside` has the names that only a published schema holds.
create unlogged table home.notes as select null::text as token, 'published' as showing,
    '{}'::text[] as built, '{}'::text[] as granted, '{}'::text[] as left_aside,
    '{}'::text[] as postponed, '{}'::oid[] as logs;

-- Between transactions, the draft of schema `name` is called `hidden`, and nobody else may use it.
-- Within one, the published schema is called `aside`.
create unlogged table home.schemas (name text primary key, hidden text, aside text, reopen text);

-- `shape` is null once a twin has its rows, and `contents` is then what they were.
-- `cascades` is set when it is dropped.
create unlogged table home.twins (id oid primary key, item jsonb, original jsonb, shape text,
    contents text, cascades boolean);

-- Where the draft's sequences stood before the running statement, since no rollback resets one.
create unlogged table home.positions (id oid primary key, last_value int8, is_called boolean);

-- What was there when the draft began, since the catalog cannot tell where a dropped thing was.
create unlogged table home.published as
select objid as id, nspname::text as schema from pg_depend join pg_namespace n on n.oid = refobjid
where refclassid = 'pg_namespace'::regclass and nspname !~ '^(pg_|home$)'
union select oid, nspname from pg_namespace where nspname !~ '^(pg_|home$)';
create index on home.published (id);

create function home.swap() returns void language plpgsql as $$
declare
    each record;
begin
    if (select showing from home.notes) = 'published' then
        perform pg_advisory_xact_lock(0, hashtext('dlt-manifest:draft'));
        for each in select * from home.schemas loop
            if to_regnamespace(quote_ident(each.name)) is not null then
                execute format('alter schema %I rename to %I', each.name, each.aside);
            end if;
            if to_regnamespace(each.hidden) is not null then
                execute format('alter schema %I rename to %I; %s', each.hidden, each.name,
                    each.reopen);
            end if;
        end loop;
        set constraints home.at_commit deferred;
        update home.notes set showing = 'draft';
        -- A killed build's statement would hold the lock until it ends. Not every system has this.
        begin
            set local client_connection_check_interval = '1s';
        exception when invalid_parameter_value or undefined_object then
        end;
    end if;
    -- A bare name finds what has no twin, such as an extension's function.
    perform set_config('search_path', concat_ws(', ', current_setting('search_path'), aside), true)
    from home.schemas, home.notes
    where name = any(current_schemas(false)) and not aside = any(current_schemas(false))
        and exists (select from unnest(left_aside) n where starts_with(n, name || '.'));
end $$;

create function home.swap_back() returns void language plpgsql as $$
declare
    each record;
    roles text;
    passing text;
begin
    for each in select s.*, n.oid, nspacl, nspowner from home.schemas s
        left join pg_namespace n on nspname = name
    loop
        select string_agg(role, ', '), string_agg(role, ', ') filter (where is_grantable)
        into roles, passing
        from aclexplode(each.nspacl), coalesce(nullif(grantee, 0)::regrole::text, 'public') role
        where privilege_type = 'USAGE' and grantee <> each.nspowner;
        if roles is not null then
            execute format('revoke usage on schema %I from %s cascade', each.name, roles);
        end if;
        if coalesce(roles, each.reopen) is not null then
            update home.schemas set reopen = nullif(concat(
                'grant usage on schema ' || quote_ident(name) || ' to ' || roles,
                '; grant usage on schema ' || quote_ident(name) || ' to ' || passing
                    || ' with grant option'), '')
            where name = each.name;
        end if;
        if each.oid is not null then
            execute format('alter schema %I rename to %I', each.name, each.hidden);
        end if;
        if to_regnamespace(each.aside) is not null then
            execute format('alter schema %I rename to %I', each.aside, each.name);
        end if;
    end loop;
    update home.notes set showing = 'published';
end $$;

-- Any commit swaps back, however it is sent. The first firing only queues the second, so that other
-- deferred triggers still see the draft.
create function home.at_commit() returns trigger language plpgsql security definer as $$
begin
    if new.showing = 'draft' then
        update home.notes set showing = 'closing' where showing = 'draft';
    else
        perform home.swap_back();
    end if;
    return null;
end $$;
create constraint trigger at_commit after update of showing on home.notes initially deferred
for each row when (new.showing <> 'published') execute function home.at_commit();

-- What an empty twin cannot change without its rows.
create function home.shape(id oid) returns text language sql stable as $$
    select md5(concat(relfilenode,
        array(select (attname, atttypid, atttypmod) from pg_attribute
            where attrelid = id and attnum > 0 order by attnum),
        (select ev_action from pg_rewrite where ev_class = id and rulename = '_RETURN')))
    from pg_class where oid = id
$$;

-- The condition of a view that has not got its query yet.
create function home.unfilled(original oid) returns boolean language plpgsql as $$
begin
    raise sqlstate 'DRAFT' using detail = original;
end $$;

-- Whether a row that this transaction sees is one that it wrote.
create function home.is_new(writer xid) returns boolean language plpgsql as $$
begin
    return pg_xact_status((pg_current_xact_id()::text::int8 - age(writer))::text::xid8)
        = 'in progress';
exception when invalid_parameter_value then  -- A frozen row, whose number has come round again.
    return false;
end $$;

-- What this transaction has used and the draft lacks: an empty twin's rows, or a schema. Locks tell
-- that for relations. The search of the catalog for other changes is slower.
create function home.lacking(searches boolean, is_cascade boolean)
returns table (twin int8, schema text) language plpgsql set jit = off as $$
declare
    used oid[];
    written oid[];
    counter regclass;
begin
    perform home.swap();  -- `set constraints all immediate` swaps back.
    select array_agg(relation) filter (where mode ~ '^(AccessShare|Row)'),
        array_agg(coalesce(relation, objid)) filter (where mode ~ '^(Access|Row|ShareRow)?Exclusive')
    into used, written
    from pg_locks where pid = pg_backend_pid() and locktype in ('relation', 'object');

    return query select id::int8, null from home.twins where shape is not null
        and (id = any(used) or id = any(written) and shape <> home.shape(id))
        and exists (select from pg_class where oid = id);

    update home.twins set cascades = is_cascade where id = any(written) and cascades is null
        and not exists (select from pg_class where oid = id);

    for counter in select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace
        where c.oid = any(written) and relkind = 'S' and nspname in (select name from home.schemas)
    loop
        execute format('insert into home.positions select $1, last_value, is_called from %s on'
            ' conflict (id) do update set (last_value, is_called) ='
            ' (excluded.last_value, excluded.is_called)', counter) using counter;
    end loop;

    -- Any rolled-back transaction may leave a gap in a published sequence, and so may a draft.
    written := array(select unnest(written) except select unnest(logs) from home.notes
        except select seqrelid from pg_sequence where seqrelid = any(used));
    written := written || array(select relnamespace from pg_class where oid = any(written));
    if searches then
        written := written || array(
            select id from (
                select xmin, refobjid from pg_depend where refclassid = 'pg_namespace'::regclass
                union all select xmin, relnamespace from pg_class
                union all select xmin, attrelid from pg_attribute where attacl is not null
                union all select xmin, oid from pg_proc
                union all select xmin, oid from pg_type
                union all select xmin, enumtypid from pg_enum
                union all select xmin, objoid from pg_description
                union all select xmin, defaclnamespace from pg_default_acl
                union all select xmin, oid from pg_namespace
                where nspname not in (select aside from home.schemas)
            ) as catalog(writer, id)
            where case when age(writer) between -1e7 and 0 then home.is_new(writer) end);
    end if;
    return query select null::int8, p.schema from home.published p where id = any(written)
        union select null, nspname from pg_namespace where oid = any(written)
            and nspname !~ '^(pg_|home$)'
            and nspname not in (select name from home.schemas);

    -- A view in another schema would read the published table, and not its twin.
    if exists (select from home.published p where id = any(used)
        and p.schema in (select name from home.schemas))
    then
        return query select distinct null::int8, p.schema from home.published p
        join pg_rewrite r on ev_class = p.id
        join pg_depend on objid = r.oid and classid = 'pg_rewrite'::regclass
        join home.published read on read.id = refobjid
        join pg_namespace on nspname = p.schema and pg_has_role(nspowner, 'usage')
        where p.id = any(used) and read.schema in (select name from home.schemas)
            and p.schema not in (select name from home.schemas);
    end if;
end $$;
