package dbt_smartlake;

import java.lang.reflect.Field;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import sun.misc.Unsafe;

/**
 * One connection from Hive's metastore to the lake's catalog, for all threads.
 *
 * Hive opens one for each thread, and Spark Connect runs each statement on a new thread. So every statement that names
 * a table would parse Hadoop's default settings and open a connection, which nothing closes. Spark holds a lock around
 * each call to the metastore, so no two threads use this one at once. Janino compiles this file.
 */
public class MetastoreConnection extends ThreadLocal {
    private volatile Object store;

    /** Before the catalog is first used. Hive has no setting for this, and its field is final. */
    public static void share() throws Exception {
        Field perThread = HiveMetaStore.HMSHandler.class.getDeclaredField("threadLocalMS");
        Field access = Unsafe.class.getDeclaredField("theUnsafe");
        access.setAccessible(true);
        Unsafe unsafe = (Unsafe) access.get(null);
        HiveMetaStore.HMSHandler.getRawStore();  // The class sets the field as it starts.
        unsafe.putObjectVolatile(
            unsafe.staticFieldBase(perThread), unsafe.staticFieldOffset(perThread), new MetastoreConnection());
    }

    public Object get() {
        return store;
    }

    public void set(Object opened) {
        store = opened;
    }

    public void remove() {
        store = null;
    }
}
